# outer -> middle -> inner. Usage: ruby chain.rb [seconds]

def inner(rounds, x)
  i = 0
  while i < rounds
    x = (((x * 33) + 12_345) ^ (x >> 7)) & 0xFFFFFF
    i += 1
  end
  x
end

def middle(rounds, x)
  inner(rounds, x) + 1
end

def outer(rounds, x)
  20.times { x = middle(rounds, x) }
  x
end

def cpu_seconds = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

x = 1
finish = cpu_seconds + Float(ARGV.fetch(0, 1.5))
x = outer(10_000, x) while cpu_seconds < finish
puts "done #{x}"
