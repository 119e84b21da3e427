# Waits for the GVL. Each time that it has slept, `polite` waits out the other thread's time slice.

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def hog(stop)
  nil while stop.empty?
end

def polite(turns)
  began = now
  turns.times { sleep 0.01 }
  puts "truth polite #{((now - began - (turns * 0.01)) * 1e9).to_i}"
end

stop = []
thread = Thread.new { hog(stop) }
polite(10)
stop << true
thread.join
