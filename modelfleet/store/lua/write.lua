-- One command that must get through even while Redis is out of memory. ARGV: the command.
return redis.call(unpack(ARGV))
