-- The ledger of one fleet: every rule on who may hold how many slots.
-- KEYS[1] is a hash, laid out as docs/fleet.md says. ARGV[1] is a Request and the
-- result a Reply, both in JSON; see ledger.go. Times are Redis's, in milliseconds.
--
-- The invariant: a replica never runs more calls than its record's `held`, and
-- the record outlasts them. A request costs the same in a fleet of any size,
-- because what depends on all records is worked out by an occasional survey.

local VERSION = '1'
local PREFIX = 'replica:'
local HEADROOM = 0.5 -- of the slots that nobody needs; the rest stay here for whoever asks next

local key, req = KEYS[1], cjson.decode(ARGV[1])
local field = PREFIX .. req.id
local min, max, floor = math.min, math.max, math.floor
local time = redis.call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)

local function refuse(format, ...)
  return redis.error_reply('FLEET ' .. string.format(format, ...))
end

-- Floors are set aside, so only what a replica holds above its floor is charged to the pool.
local function charge(r) return max(r.held - r.floor, 0) end
local function pool(fleet) return fleet.total - max(fleet.reserve, fleet.floors) end

-- divide shares slots max-min fairly, in whole numbers. Nobody gets more than
-- `level`, but for one more slot each to the tickets up to `cutoff`.
local function divide(fleet, slots, askers)
  table.sort(askers, function(a, b) return a.need < b.need end)
  fleet.level, fleet.cutoff = slots, 0
  for i, asker in ipairs(askers) do
    local rest = #askers - i + 1
    if asker.need > floor(slots / rest) then
      local tickets = {}
      for j = i, #askers do tickets[#tickets + 1] = askers[j].ticket end
      table.sort(tickets)
      fleet.level, fleet.cutoff, slots = floor(slots / rest), tickets[slots % rest] or 0, 0
      break
    end
    slots = slots - asker.need
  end
  fleet.spare = slots
end

-- survey drops the records that have ended, and works the fleet out anew from the rest.
local function survey(fleet, me)
  local records, stored = {me}, redis.call('HGETALL', key)
  for i = 1, #stored, 2 do
    if stored[i] ~= field and stored[i]:sub(1, #PREFIX) == PREFIX then
      local r = cjson.decode(stored[i + 1])
      if r.ends <= now then
        redis.call('HDEL', key, stored[i])
      elseif not r.left then
        records[#records + 1] = r
      end
    end
  end
  fleet.surveyed, fleet.replicas, fleet.total = now, #records, me.total
  fleet.reserve, fleet.span, fleet.used, fleet.floors, fleet.weight, fleet.active = 0, 0, 0, 0, 0, 0
  local askers, stranded = {}, 0
  for _, r in ipairs(records) do
    fleet.total, fleet.reserve = min(fleet.total, r.total), max(fleet.reserve, r.reserve)
    fleet.span = max(fleet.span, r.span)
    fleet.used, fleet.floors = fleet.used + charge(r), fleet.floors + r.floor
    if r.lapses <= now then
      stranded = stranded + charge(r)
    else
      fleet.weight = fleet.weight + r.need + 1
      if r.need + charge(r) > 0 then fleet.active = fleet.active + 1 end
      if r.need > 0 then askers[#askers + 1] = r end
    end
  end
  divide(fleet, max(pool(fleet) - stranded, 0), askers)
end

-- headroom is a replica's part of the slots that nobody needs, so that its next
-- call finds one: one each if there are enough, and more to the busy.
local function headroom(fleet, me)
  local each = fleet.spare >= fleet.replicas and 1 or 0
  local rest = (fleet.spare - each * fleet.replicas) * HEADROOM
  return each + floor(rest * min((me.need + 1) / fleet.weight, 1))
end

-- grant sets the caller's floor and share.
local function grant(fleet, me)
  local others = fleet.used - charge(me)
  if me.floor == 0 and fleet.floors + req.wantFloor <= fleet.reserve and fleet.used <= pool(fleet) then
    me.floor, fleet.floors = req.wantFloor, fleet.floors + req.wantFloor
  end
  local fair = fleet.level + (me.ticket <= fleet.cutoff and 1 or 0)
  local target = min(me.floor + min(me.need, fair) + headroom(fleet, me), req.limit)
  local available = max(me.share, me.floor + pool(fleet) - others)
  me.share = max(min(target, available), me.floor)
  me.held = max(me.held, me.share) -- a lower share frees nothing yet: this reply may be lost
  fleet.used = others + charge(me)
  if me.turnEnds == 0 and me.share - me.floor > fleet.level then
    me.turnEnds = now + floor(req.lease / 4)
  end
end

-- reply also sets the pace, so that the load on Redis levels off as a fleet grows.
local function reply(fleet, me)
  local slowest = floor(req.lease / 4)
  local renew = min(max(floor(req.lease / 20), floor(fleet.active / 2)), slowest)
  local pause = min(1 + floor(fleet.active / 16), renew)
  if me.share - me.floor < me.need then
    pause = min(max(floor(req.lease / 100), floor(fleet.active / 4)), renew) -- asking again at once would get the same answer
  elseif me.held == me.floor then
    renew = slowest -- it has nothing that another could want
  end
  if me.share < req.share then renew = pause end -- the slots are free only once it confirms
  return cjson.encode({
    id = req.id, seq = me.seq, share = me.share, floor = me.floor, ends = me.ends,
    span = fleet.span, frozen = max(fleet.frozen - now, 0), renew = renew, pause = pause,
  })
end

local kind = redis.call('TYPE', key).ok
if kind ~= 'hash' and kind ~= 'none' then return refuse('the key holds a %s, not a fleet', kind) end
local version, fleet, old = unpack(redis.call('HMGET', key, 'version', 'fleet', field))
if version and version ~= VERSION then
  return refuse('the key has layout version %q, and this release knows only version %s', version, VERSION)
end
if kind == 'hash' and not (version and fleet) then return refuse('the key holds a hash that is not a fleet') end
fleet, old = fleet and cjson.decode(fleet), old and cjson.decode(old)

-- A request that is repeated or overtaken tells of a past in which the replica
-- may have held less. It must change nothing.
if old and req.seq <= old.seq then return reply(fleet, old) end

local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and info:match('run_id:(%x+)')
if not server then return refuse('INFO must be allowed and give run_id, or a restart would go unnoticed') end

-- While the fleet is frozen, replicas keep what they have and nothing is granted.
local span = req.lease + req.timeout
if not fleet then
  -- A first start looks the same as lost state. Wait until leases from before
  -- this server started are over, and for one lease in any case, in which
  -- a holder can speak up. Uptime is in whole seconds, so up to one too high.
  local started = now - max(info:match('uptime_in_seconds:(%d+)') - 1, 0) * 1000
  fleet = {
    server = server, since = now, frozen = max(now + req.lease, started + span),
    surveyed = 0, replicas = 0, tickets = 0, used = 0, floors = 0,
  }
elseif fleet.server ~= server then
  -- A snapshot or a promoted standby may lack the latest grants.
  fleet.server, fleet.since = server, now
  fleet.frozen = max(fleet.frozen, now + max(fleet.span, span))
end
local joining, leased = req.ends == 0, req.ends > now
-- Replies may not be getting through to it, and slots granted would lie unused.
local deaf = not joining and not leased
if leased and not old then -- its record should still be here, so state was lost
  fleet.frozen = max(fleet.frozen, fleet.since + max(req.span, span))
end

local me = {
  seq = req.seq, total = req.total, reserve = req.reserve, left = req.left,
  span = span, lapses = now + req.lease, ends = now + span,
  floor = req.floor, need = deaf and 0 or max(req.need - req.floor, 0),
  share = max(leased and req.share or 0, req.floor), -- past its end, a share may have gone to another
  ticket = old and old.ticket, turnEnds = old and old.turnEnds or 0,
}
me.held = max(me.share, req.running)
if not old or (me.turnEnds > 0 and me.turnEnds <= now) then -- to the back of the line
  fleet.tickets = fleet.tickets + 1
  me.ticket, me.turnEnds = fleet.tickets, 0
end

if math.abs(now - fleet.surveyed) >= fleet.replicas / 5 or me.total < fleet.total or me.reserve > fleet.reserve then
  survey(fleet, me)
else
  fleet.used = fleet.used + charge(me) - (old and charge(old) or 0)
  fleet.floors = fleet.floors + me.floor - (old and old.floor or 0)
  fleet.span = max(fleet.span, span)
end
if joining and pool(fleet) < 0 then
  return refuse("the fleet's floors would take %d slots of a total of %d", fleet.total - pool(fleet), fleet.total)
end

if now >= fleet.frozen and not deaf then grant(fleet, me) end
redis.call('HSET', key, 'version', VERSION, 'fleet', cjson.encode(fleet), field, cjson.encode(me))
return reply(fleet, me)
