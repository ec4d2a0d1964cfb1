"""The experiments of both papers, made of the studies, and the rules by which their claims are judged."""
