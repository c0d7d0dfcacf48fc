#!lua
-- Runs each command that decisions need, so that a missing right shows before any request.
local time = redis.call('TIME')
redis.call('SET', KEYS[1], '', 'EXAT', time[1] + 60)
redis.call('SETRANGE', KEYS[1], '0', 'x')
redis.call('MGET', unpack(KEYS))
return redis.call('DEL', KEYS[1])
