"""Time mixpert beside its peers, float in to float out."""
