"""Related traits as evidence for the joint prior."""
