"""CLIP-like models behind one interface, with room for prompts in both towers."""
