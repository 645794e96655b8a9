"""Methods that learn prompts for a frozen CLIP.

All have run on a real CLIP, and all but PLOT and FedOTP on a real SigLIP. FedTPG, BPL, MaPLe, FedPGP and
PromptFolio are in FLIP's code but not its tables, and default to their authors' rates and batch sizes.
"""
