"""What runs on a Ray cluster. Only these modules import Ray."""
