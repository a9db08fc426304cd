-- One step of a SCAN. ARGV: cursor, pattern, count.
return call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', ARGV[3])
