-- The cases that the tests of Lua and LuaJIT record. Usage: lua cases.lua CASE...
--
-- Under lua_host.c there is a table `host`, and a state that it has started has a `role`.
local load = loadstring or load
local cases = {}

-- Only the first line of the loop can fail or call, so most versions save their pc there alone.
local function work(rounds)
  local x, t = 1.5, { 0 }
  for i = 1, rounds do
    t[1] = #t + i
    x = (x * x + 1) / (x + 2) / (x + 3) / (x + 4) / (x + 5) + 1 -- hottest
    if x < 0 then
      x = x + 1 -- never
    end
  end
  return x + t[1]
end

local function repeat_for(seconds, step)
  local finish = os.clock() + seconds
  repeat step() until os.clock() >= finish
end

local Shape = {}
Shape.__index = Shape

function Shape:area() return work(self.size) + 1 end

local function by_method(size) return setmetatable({ size = size }, Shape):area() + 1 end

local function numbers(size)
  for _ = 1, 4 do coroutine.yield(work(size / 4)) end
end

local function by_coroutine(size)
  local generator = coroutine.create(numbers)
  repeat assert(coroutine.resume(generator, size)) until coroutine.status(generator) == "dead"
end

local function failing(size)
  work(size)
  error("failed")
end

local function by_error(size) assert(not pcall(failing, size)) end

local function replace(size) return tostring(work(tonumber(size))) end

local function by_callback(size) string.gsub(size, "%d+", replace) end

-- On crowded cores, a thread that keeps reading its CPU clock dodges the kernel tick. So this reads it seldom.
local function timed(name, seconds, caller)
  local start, spent, calls, batch = os.clock(), 0, 0, 10
  while spent < seconds do
    for _ = 1, batch do caller(100000) end
    spent, calls = os.clock() - start, calls + batch
    batch = math.ceil((seconds - spent) / spent * calls) + 10
  end
  print(string.format("truth %s %.0f", name, spent * 1e9))
end

function cases.split()
  timed("by_method", 0.25, by_method)
  timed("by_coroutine", 0.3, by_coroutine)
  timed("by_error", 0.25, by_error)
  timed("by_callback", 0.3, by_callback)
end

-- Every chunk is as long as the last, so it takes the same addresses. Only the name and the line of the call differ.
function cases.freed()
  for number = 100, 399 do
    local lines = string.rep("\n", number % 7) .. "run()" .. string.rep("\n", 7 - number % 7)
    local source = "local run = ...\nlocal function made_%d()\n%s\nend\nassert(pcall(made_%d))"
    load(source:format(number, lines, number))(function() work(50000) end)
    collectgarbage()
  end
end

local function allocate()
  local block = string.rep("x", 2 ^ 20)
  return #block
end

-- No version saves its pc before it makes a table.
local function make_tables()
  for i = 1, 300000 do
    local _ = #cases + i
    cases.last = {} -- table
  end
end

function cases.allocating()
  for _ = 1, 200 do allocate() end
  make_tables()
end

local function recurse(depth, size)
  if depth == 0 then return work(size) + 1 end
  return recurse(depth - 1, size) + 1
end

function cases.deep()
  repeat_for(0.1, function() recurse(3000, 500000) end)
end

local function finalize() recurse(3, 10) end

local function make_garbage()
  for _ = 1, 20 do
    if newproxy then
      getmetatable(newproxy(true)).__gc = finalize
    else
      setmetatable({}, { __gc = finalize })
    end
  end
end

local function grow_stack()
  coroutine.yield(recurse(60, 1))
  return nil + 1
end

local function churn(rounds)
  for round = 1, rounds do
    load("local t = {}\nfor i = 1, 50 do t[i] = i * " .. round .. " end")()
    make_garbage()
    by_method(100)
    by_coroutine(100)
    by_error(100)
    by_callback(100)
    local grower = coroutine.create(grow_stack)
    repeat until not coroutine.resume(grower)
    if round % 50 == 0 then collectgarbage() end
  end
end

function cases.churning() churn(20) end
cases.unprotected = cases.churning

function cases.stress()
  repeat_for(0.4, function()
    churn(100)
    if host then
      host.in_threads("churning", "unprotected")
      host.in_child(cases.churning)
    else
      os.execute("true")
    end
  end)
  -- These are finalized as the state closes.
  make_garbage()
  print("ok")
end

-- The rest need the host.

local function work_briefly() work(1500000) end

local function called_back() work_briefly() end

local function called_aside() work_briefly() end

local function called_on_main() work_briefly() end

local function suspended() coroutine.yield() end

-- From 5.2, the yield throws away the native frames of `pcall`.
local function protected()
  if _VERSION ~= "Lua 5.1" then coroutine.yield() end
  host.call_back(called_back)
  host.call_on_main(called_on_main)
  host.run("nested")
end

local function resumed() assert(pcall(protected)) end

function cases.nested() work_briefly() end

function cases.through_c()
  assert(coroutine.resume(coroutine.create(suspended)))
  host.call_aside(called_aside)
  local worker = coroutine.create(resumed)
  repeat assert(coroutine.resume(worker)) until coroutine.status(worker) == "dead"
end

function cases.first() work_briefly() end

function cases.second() work_briefly() end

function cases.threads() host.in_threads("first", "second", "bystander") end

for _, name in ipairs(role and { role } or arg) do
  cases[name]()
end
