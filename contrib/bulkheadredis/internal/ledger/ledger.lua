-- The ledger of one fleet: every rule on who may hold how many slots.
-- KEYS[1] is a hash, laid out as doc.go says. ARGV[1] is a Request and the
-- result a Reply, both in JSON; see ledger.go. Times are Redis's, in milliseconds.
--
-- The invariant: a replica never runs more calls than its record's `held`, and
-- the record outlasts them. A request costs the same in a fleet of any size,
-- because what depends on all records is worked out by an occasional survey.
--
-- Part of a share is standing: it lasts for the grace, not the lease. Standing
-- shares never add up to more than standingPool, so that is all that has to be
-- set aside for long when the ledger has lost track of who holds them.

local VERSION = '1'
local PREFIX = 'replica:'
local UNCLAIMED = PREFIX .. 'unclaimed'
local HEADROOM = 0.5 -- of the slots that nobody needs; the rest stay here for whoever asks next
local STANDING = 0.5 -- of the slots above the floors; the rest can move soon after any fault

local key, req = KEYS[1], cjson.decode(ARGV[1])
local field = PREFIX .. req.id
local min, max, floor = math.min, math.max, math.floor
local time = redis.call('TIME')
local now = time[1] * 1000 + floor(time[2] / 1000)
local leaseSpan, graceSpan = req.lease + req.timeout, req.grace > 0 and req.grace + req.timeout or 0

local function refuse(format, ...)
  return redis.error_reply('FLEET ' .. string.format(format, ...))
end

-- decode reads a record or the fleet, with defaults for what the first release does not write.
local function decode(text)
  local r = cjson.decode(text)
  r.leaseSpan, r.graceSpan, r.standing = r.leaseSpan or r.span, r.graceSpan or 0, r.standing or 0
  r.running = r.running or min(r.need or 0, r.held or 0)
  return r
end

-- Floors are set aside, so only what a replica holds above its floor is charged to the pool.
local function charge(r) return max(r.held - r.floor, 0) end
local function pool(fleet) return fleet.total - max(fleet.reserve, fleet.floors) end
local function standingPool(fleet) return max(floor((fleet.total - fleet.reserve) * STANDING), 0) end
local function leaseEnds(r) return r.ends - r.span + r.leaseSpan end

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

-- appetite weighs a replica's standing share: its usual demand, two standard
-- deviations of random arrivals, and one slot for the odd call.
local function appetite(r) return r.usual and (math.sqrt(r.usual) + 1) ^ 2 or 0 end

-- apportion finds the most slots per unit of appetite that fit once each share
-- is rounded down. A plain proportion would lose up to a slot for each replica.
local function apportion(slots, appetites)
  if slots <= 0 or #appetites == 0 then return 0 end
  local sum = 0
  for _, a in ipairs(appetites) do sum = sum + a end
  local fits, tooMuch = slots / sum, (slots + #appetites) / sum
  for _ = 1, 8 do -- then less than 1/256 of a slot per replica is left to gain
    local scale, taken = (fits + tooMuch) / 2, 0
    for _, a in ipairs(appetites) do taken = taken + floor(a * scale) end
    if taken <= slots then fits = scale else tooMuch = scale end
  end
  return fits
end

-- sweep drops what has ended, and returns the records of the fleet's members.
local function sweep(fleet, me)
  local records, stored = {me}, redis.call('HGETALL', key)
  for i = 1, #stored, 2 do
    if stored[i] ~= field and stored[i]:sub(1, #PREFIX) == PREFIX then
      local r = decode(stored[i + 1])
      local setAside = r.claimed ~= fleet.since and r.ends < fleet.recovers -- it must not count twice
      if r.ends <= now or (leaseEnds(r) <= now and setAside) then
        redis.call('HDEL', key, stored[i])
      elseif not r.left and stored[i] ~= UNCLAIMED then
        if leaseEnds(r) <= now and charge(r) > r.standing then
          r.held, r.share, r.running = r.floor + r.standing, min(r.share, r.floor + r.standing), 0
          redis.call('HSET', key, stored[i], cjson.encode(r))
        end
        records[#records + 1] = r
      end
    end
  end
  return records
end

-- survey works the fleet out anew from all records.
local function survey(fleet, me)
  local records = sweep(fleet, me)
  fleet.surveyed, fleet.replicas, fleet.total = now, #records, me.total
  fleet.reserve, fleet.used, fleet.floors, fleet.weight, fleet.active = 0, 0, 0, 0, 0
  fleet.span, fleet.leaseSpan, fleet.graceSpan = max(fleet.recovers - now, 0), 0, 0
  fleet.standing, fleet.running = 0, 0
  local askers, appetites, stranded, strandedStanding, allHaveGrace = {}, {}, 0, 0, true
  for _, r in ipairs(records) do
    fleet.total, fleet.reserve = min(fleet.total, r.total), max(fleet.reserve, r.reserve)
    fleet.span, fleet.leaseSpan = max(fleet.span, r.span), max(fleet.leaseSpan, r.leaseSpan)
    fleet.graceSpan, allHaveGrace = max(fleet.graceSpan, r.graceSpan), allHaveGrace and r.graceSpan > 0
    fleet.used, fleet.floors = fleet.used + charge(r), fleet.floors + r.floor
    fleet.standing, fleet.running = fleet.standing + r.standing, fleet.running + r.running
    if r.lapses <= now then
      stranded, strandedStanding = stranded + charge(r), strandedStanding + r.standing
    else
      fleet.weight = fleet.weight + r.need + 1
      if r.need + charge(r) > 0 then fleet.active = fleet.active + 1 end
      if r.need > 0 then askers[#askers + 1] = r end
      if r.usual then appetites[#appetites + 1] = appetite(r) end
    end
  end
  -- A replica that has not been heard from may hold every standing slot that nobody has claimed.
  fleet.unclaimed = now < fleet.recovers and max(standingPool(fleet) - fleet.claims, 0) or 0
  fleet.used, fleet.standing = fleet.used + fleet.unclaimed, fleet.standing + fleet.unclaimed
  divide(fleet, max(pool(fleet) - stranded - fleet.unclaimed, 0), askers)
  fleet.scale = allHaveGrace and apportion(standingPool(fleet) - strandedStanding - fleet.unclaimed, appetites) or 0
end

-- headroom is a replica's part of the slots that nobody needs, so that its next
-- call finds one: one each if there are enough, and more to the busy. It reaches
-- into the slots that would stay here if the standing share needs that many.
local function headroom(fleet, me, forStanding)
  local each = fleet.spare >= fleet.replicas and 1 or 0
  local part = (fleet.spare - each * fleet.replicas) * min((me.need + 1) / fleet.weight, 1)
  return max(each + floor(part * HEADROOM), min(forStanding, each + floor(part)))
end

-- grant sets the caller's floor and share, and returns how much of it stands.
local function grant(fleet, me)
  local others, othersStanding = fleet.used - charge(me), fleet.standing - me.standing
  if me.floor == 0 and fleet.floors + req.wantFloor <= fleet.reserve and fleet.used <= pool(fleet) then
    me.floor, fleet.floors = req.wantFloor, fleet.floors + req.wantFloor
  end
  local needed = min(me.need, fleet.level + (me.ticket <= fleet.cutoff and 1 or 0))
  local standing = floor(appetite(me) * fleet.scale)
  local target = min(me.floor + needed + headroom(fleet, me, standing - needed), req.limit)
  local available = max(me.share, me.floor + pool(fleet) - others)
  me.share = max(min(target, available), me.floor)
  -- Until its claim is counted it gets no more, or it would claim those slots too.
  local free = me.claimed == fleet.since and standingPool(fleet) - othersStanding or 0
  standing = min(standing, me.share - me.floor, max(me.standing, free))

  -- A lower share frees nothing yet: this reply may be lost.
  me.held, me.standing = max(me.held, me.share), max(me.standing, standing)
  fleet.used, fleet.standing = others + charge(me), othersStanding + me.standing
  if me.turnEnds == 0 and me.share - me.floor > fleet.level then
    me.turnEnds = now + floor(req.lease / 4)
  end
  return standing
end

-- reply also sets the pace, so that the load on Redis levels off as a fleet grows.
local function reply(fleet, me, standing)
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
    id = req.id, seq = me.seq, share = me.share, standing = standing, floor = me.floor,
    ends = leaseEnds(me), heard = me.seq, since = fleet.since, span = fleet.leaseSpan, graceSpan = fleet.graceSpan,
    frozen = max(fleet.frozen - now, 0), renew = renew, pause = pause,
    fleet = {total = fleet.total, held = fleet.used + fleet.floors, running = fleet.running},
  })
end

-- mayHaveLostState reports whether the key could lack a grant that was made. A
-- snapshot or a promoted standby does, and another server process serves those.
local function mayHaveLostState(fleet, old, server, holder)
  if holder and req.since >= fleet.since and req.heard > (old and old.seq or 0) then return true end
  if server then return server ~= fleet.server end
  -- Without INFO, a new process shows by not having the script yet, or by the
  -- silence of a failover: every replica speaks four times in a lease.
  return req.uncached or math.abs(now - fleet.surveyed) > req.lease / 2 + fleet.replicas / 5
end

local kind = redis.call('TYPE', key).ok
if kind ~= 'hash' and kind ~= 'none' then return refuse('the key holds a %s, not a fleet', kind) end
local version, fleet, old = unpack(redis.call('HMGET', key, 'version', 'fleet', field))
if version and version ~= VERSION then
  return refuse('the key has layout version %q, and this release knows only version %s', version, VERSION)
end
if kind == 'hash' and not (version and fleet) then return refuse('the key holds a hash that is not a fleet') end
fleet, old = fleet and decode(fleet), old and decode(old)

-- A request that is repeated or overtaken tells of a past in which the replica
-- may have held less. It must change no share.
if old and req.seq <= old.seq then
  if req.uncached then -- the next request will find the script here, so leave it a silence to find
    fleet.surveyed = 0
    redis.call('HSET', key, 'fleet', cjson.encode(fleet))
  end
  return reply(fleet, old, min(old.standing, old.share - old.floor))
end

local joining, leased = req.ends == 0, req.ends > now
local stands = req.standing > 0 and req.ends - leaseSpan + graceSpan > now
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and info:match('run_id:(%x+)')

-- A first start looks the same as a key that has vanished, so it counts as one.
local lost = not fleet or mayHaveLostState(fleet, old, server, leased or stands)
fleet = fleet or {server = '', frozen = 0, tickets = 0, leaseSpan = 0, graceSpan = 0}
if lost then fleet.server, fleet.since = server or fleet.server, now end
local unsurveyed = fleet.claimsSince ~= fleet.since -- the first release moves `since` too
if unsurveyed then fleet.claimsSince, fleet.claims, fleet.recovers = fleet.since, 0, fleet.recovers or 0 end

-- Nothing is granted until the forgotten leases are over, and the unclaimed standing
-- shares until their grace is. A holder from before may know of longer ones.
if lost or ((leased or stands) and req.since ~= fleet.since) then
  local recovers = fleet.since + max(fleet.graceSpan, req.graceSpan, graceSpan)
  unsurveyed = unsurveyed or recovers > fleet.recovers
  fleet.recovers = max(fleet.recovers, recovers)
  fleet.frozen = max(fleet.frozen, fleet.since + max(fleet.leaseSpan, req.span, leaseSpan))
end

-- Replies may not be getting through to it, and slots granted would lie unused.
local deaf = not joining and not leased
local me = {
  name = req.name, seq = req.seq, total = req.total, reserve = req.reserve, left = req.left,
  span = leaseSpan, leaseSpan = leaseSpan, graceSpan = graceSpan, lapses = now + req.lease,
  floor = req.floor, standing = stands and req.standing or 0, running = req.running,
  need = deaf and 0 or max(req.need - req.floor, 0), usual = req.usual,
  ticket = old and old.ticket, turnEnds = old and old.turnEnds or 0, claimed = old and old.claimed or nil,
}
me.share = leased and req.share or me.floor + me.standing -- past its end, a share may have gone to another
me.held = max(me.share, req.running)
-- A claim counts once the replica has heard from this ledger. An earlier request
-- could be a stray from the past, with slots that have gone to another since.
if req.since == fleet.since and me.claimed ~= fleet.since then
  me.claimed, fleet.claims = fleet.since, fleet.claims + me.standing
end
if not old or (me.turnEnds > 0 and me.turnEnds <= now) then -- to the back of the line
  fleet.tickets = fleet.tickets + 1
  me.ticket, me.turnEnds = fleet.tickets, 0
end

if unsurveyed or math.abs(now - fleet.surveyed) >= fleet.replicas / 5 or me.total < fleet.total or me.reserve > fleet.reserve then
  survey(fleet, me)
  if lost then fleet.frozen = max(fleet.frozen, fleet.since + fleet.leaseSpan) end
else
  fleet.used = fleet.used + charge(me) - (old and charge(old) or 0)
  fleet.floors = fleet.floors + me.floor - (old and old.floor or 0)
  fleet.leaseSpan, fleet.graceSpan = max(fleet.leaseSpan, leaseSpan), max(fleet.graceSpan, graceSpan)
end
if joining and pool(fleet) < 0 then
  return refuse("the fleet's floors would take %d slots of a total of %d", fleet.total - pool(fleet), fleet.total)
end

local standing = me.standing
if now >= fleet.frozen and not deaf then standing = grant(fleet, me) end
if me.standing > 0 then me.span = graceSpan end
me.ends, fleet.span = now + me.span, max(fleet.span, me.span)
redis.call('HSET', key, 'version', VERSION, 'fleet', cjson.encode(fleet), field, cjson.encode(me))
if now < fleet.recovers then -- to the first release, the unclaimed slots are those of a dead replica
  redis.call('HSET', key, UNCLAIMED, cjson.encode({
    held = fleet.unclaimed, ends = fleet.recovers, span = fleet.recovers - now,
    total = 2 ^ 31, reserve = 0, floor = 0, need = 0, lapses = 0,
  }))
end
return reply(fleet, me, standing)
