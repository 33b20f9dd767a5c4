"""From files to stores: fitting, encoding, hold-outs, and the jobs that share out the work."""
