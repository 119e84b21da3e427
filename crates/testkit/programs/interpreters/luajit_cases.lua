-- The cases that only LuaJIT can run. Usage: luajit luajit_cases.lua CASE...
local ffi = require("ffi")
ffi.cdef([[
  void *malloc(size_t size);
  void free(void *block);
  void qsort(void *items, size_t count, size_t size, int (*compare)(const int *, const int *));
]])
local cases = {}

local function repeat_for(seconds, step)
  local finish = os.clock() + seconds
  repeat step() until os.clock() >= finish
end

-- Each comparison gets a snapshot. The work lies between two of them, and the branches are never taken.
local function make_guarded()
  return function(x) -- closure
    if x < 0 then
      return -x -- never
    end
    x = (x + 1) / (x + 2) / (x + 3) / (x + 4) / (x + 5) + 1
    if x > 1000 then return 1 end
    return x
  end
end

local function wrapper(step, x) return step(x) + 1 end

local function apply_all(step)
  local x = 1
  for _ = 1, 100000 do x = wrapper(step, x) end
  return x
end

local first_closure = make_guarded()

local function with_one_closure() apply_all(first_closure) end

local function with_new_closures() apply_all(make_guarded()) end

-- A function is a constant in a trace only until it has a few closures.
function cases.inlined()
  repeat_for(0.1, with_one_closure)
  for _ = 1, 5 do make_guarded() end
  jit.flush()
  repeat_for(0.1, with_new_closures)
end

local function cheap(x)
  if x < 0 then return 0 end
  return x
end

-- It has no snapshot, so the last one before its code is in `cheap`.
local function unguarded(x) return (x + 1) / (x + 2) / (x + 3) / (x + 4) / (x + 5) + 1 end

local function one_after_another()
  local x = 1
  for _ = 1, 100000 do x = unguarded(cheap(x)) end
  return x
end

function cases.siblings() repeat_for(0.1, one_after_another) end

local function allocate_in_a_trace()
  for _ = 1, 2000 do ffi.C.free(ffi.C.malloc(2 ^ 20)) end
end

function cases.allocating() allocate_in_a_trace() end

local function compare(left, right) return left[0] - right[0] end

local items = ffi.new("int[1000]")
local callback = ffi.cast("int (*)(const int *, const int *)", compare)

local function sort() ffi.C.qsort(items, 1000, 4, callback) end
-- A trace may not make a call that calls back.
jit.off(sort)

function cases.calling_back() repeat_for(0.15, sort) end

local function make_tables()
  for i = 1, 100000 do cases.last = { i } end
end

-- The interpreter calls a subroutine with no frame for `%`.
local function divide()
  local x = 0
  for i = 1, 100000 do x = (x + i) % 1001 end
  return x
end
jit.off(divide)

function cases.in_the_runtime()
  repeat_for(0.1, make_tables)
  repeat_for(0.1, divide)
end

for _, name in ipairs(arg) do
  cases[name]()
end
