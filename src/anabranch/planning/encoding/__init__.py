"""A pipeline and a network, turned into the arrays that the kernel searches."""
