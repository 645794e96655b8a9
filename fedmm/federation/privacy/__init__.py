"""Differential privacy: its settings, its accountant, its noise, and the stages that apply it."""
