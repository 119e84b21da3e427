-- Lua calls C, which calls Lua. A quarter of the work is done below the C callback.
local function inner(rounds)
  local x = 0
  for i = 1, rounds do x = (x * 31 + i) % 1000003 end
  return x
end

local function visit() inner(100000) end
local function fail() error("caught") end

local function middle()
  pcall(fail)
  each(visit, 2)
  inner(600000)
end

local function outer()
  for _ = 1, 150 do middle() end
end

outer()
