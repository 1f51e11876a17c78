"""Read and write CT and label maps, and reason about their geometry. Imports no torch."""
