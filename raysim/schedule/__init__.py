"""Who is picked and who makes it: the rules of a round, for both clocks."""
