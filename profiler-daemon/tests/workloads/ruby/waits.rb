# Three threads wait for ever. For each line that is not 0, the main thread waits briefly and often.
HELD = Mutex.new.lock
PIPE = IO.pipe

def sleeper = sleep(600)
def locker = HELD.lock
def reader = PIPE[0].read(1)
def nap = sleep(0.0005)
def knock = IO.select([PIPE[0]], nil, nil, 0.0005)
def descend(levels) = levels > 1 ? descend(levels - 1) : nap

idlers = [Thread.new { sleeper }, Thread.new { locker }, Thread.new { Fiber.new { reader }.resume }]
Thread.pass until idlers.all?(&:stop?)

$stdout.sync = true
while (line = $stdin.gets)
  (line.to_i * 500).times do
    descend(40)
    knock
  end
  puts
end
