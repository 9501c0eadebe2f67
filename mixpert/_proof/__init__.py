"""What is measured of the operands, and the bounds that follow from that."""
