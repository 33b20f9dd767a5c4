"""Which examples come when: stateless random numbers, and plans."""
