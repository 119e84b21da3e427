# Usage: ruby cases.rb CASE. Each case is a method here, and crates/cli/tests/cli/interpreters/ says what it must show.

def work(rounds)
  x = 1
  while rounds > 0
    x = (((x * 33) + 12_345) ^ (x >> 7) ^ (x * x % 1021) ^ (x * 7 % 13)) & 0xFFFFFF # hottest
    if x < 0
      x = -x # never
    end
    rounds -= 1
  end
  x
end

module Geometry
  class Shape
    def self.measure = new.area

    def area = work(2000)

    def <=>(_other) = work(700) & 1
  end
end

def by_method = Geometry::Shape.measure

def failing = raise(ArgumentError, work(2000).to_s)

def by_exception
  failing
rescue ArgumentError
  nil
end

def by_callback = Array.new(4) { Geometry::Shape.new }.sort

def produce = work(2000)

def in_fiber
  Fiber.yield(produce) while true
end

def by_fiber
  Thread.current[:fiber] ||= Fiber.new { in_fiber }
  Thread.current[:fiber].resume
end

def cpu_nanoseconds = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond)

def wall_seconds = Process.clock_gettime(Process::CLOCK_MONOTONIC)

# Takes this much CPU time. Reading that clock is a system call, so it is read only now and then.
def repeat(seconds)
  finish = cpu_nanoseconds + (seconds * 1e9)
  while cpu_nanoseconds < finish
    pause = wall_seconds + 0.03
    yield while wall_seconds < pause
  end
end

def split
  { by_method: 0.35, by_fiber: 0.3, by_exception: 0.25, by_callback: 0.25 }.each do |name, seconds|
    began = cpu_nanoseconds
    repeat(seconds) { send(name) }
    # A fiber's stack does not include its resumer's.
    puts "truth Object##{name == :by_fiber ? :in_fiber : name} #{cpu_nanoseconds - began}"
  end
end

# Each method, and the code around it, is made, run and freed, so that the next takes its addresses.
def freed
  (100...400).each do |number|
    padding = "\n" * (number % 7)
    source = "def self.made_#{number}\n#{padding}work(8000)\nend\nmade_#{number}\n"
    Module.new.module_eval(source, "made_#{number}.rb")
    GC.start(full_mark: false)
  end
  Process.kill(:KILL, Process.pid)
end

def allocate = "x" * (1 << 20)

def allocating = 200.times { allocate }

def in_thread
  10.times do
    by_fiber
    by_exception
    by_callback
  end
end

def stress
  %w[erb json optparse set tempfile].each { |name| require name }
  3.times do
    child = fork { in_thread }
    raise "the child failed" unless Process.wait2(child).last.success?

    threads = Array.new(3) { Thread.new { in_thread } }
    Array.new(20_000) { |number| [number.to_s] }
    GC.start
    threads.each(&:join)
  end
  # These are still there when the interpreter shuts down.
  8.times { Thread.new { repeat(60) { sleep 0.001 } } }
  puts "ok"
end

# The methods on the stack are among the last objects made, so compaction moves their parts.
def compacting
  5.times do |number|
    garbage = Array.new(50_000) { Object.new }
    mover = Class.new
    Object.const_set("Mover#{number}", mover)
    mover.class_eval("def move(garbage) = [garbage].each { _1.clear; GC.compact; work(50_000) }", "mover.rb")
    mover.new.move(garbage)
  end
end

# One stack with every kind of name.
module Names
  module Loud
    def shout = Names.evaluate
  end

  class Speaker
    @count = 0
    include Loud

    define_method(:defined) { shout }

    def speak
      "a" =~ /a/
      [1].each do
        [2].map do
          raise "no"
        rescue RuntimeError
          defined
        end
      end
    end
  end

  def self.evaluate = eval("[1].each { Names::Late.new.spin }", binding, "evaluated.rb")

  Late = Class.new do
    @made = :before_it_was_named

    def spin = repeat(0.1) { work(2000) }
  end
end

def names = Names::Speaker.new.speak

# libc's qsort calls a C method, which calls Ruby. zlib runs with the interpreter's lock released.
def through_c
  require "zlib"
  data = Random.bytes(1 << 16)
  repeat(0.15) { Array.new(8) { [Geometry::Shape.new] }.sort }
  repeat(0.15) { Zlib.deflate(data) }
end

# They run together, because before 3.3 a new thread takes over the native thread of one that has ended.
def named_threads
  threads = ["a name longer than the kernel keeps", "größe 線 🧵 größe 線 🧵"].map do |name|
    Thread.new do
      Thread.current.name = name
      repeat(0.15) { by_method }
    end
  end
  threads.each(&:join)
end

def ping(count) = count.times { Fiber.yield }

def pong(fiber) = 1000.times { fiber.resume }

def switching
  fiber = Fiber.new { ping(1000) while true }
  repeat(0.2) { pong(fiber) }
end

# Compiled code stores its position for the call, and not again in the loop.
def count_down(rounds)
  rounds.to_s # stale
  rounds -= 1 while rounds > 0
end

def compiled_round
  count_down(200_000) # counts
  by_method
  by_exception
  by_callback
  by_fiber
end

def compiled = repeat(0.3) { compiled_round }

def recurse(levels) = levels.zero? ? work(100_000) : recurse(levels - 1) + 1

def deep = repeat(0.15) { recurse(3000) }

ARGV.each { |name| send(name) }
