"""What the methods share: the classifier, quantisation, augmentation and model selection."""

from .teacher import teacher_notes

__all__ = ["teacher_notes"]
