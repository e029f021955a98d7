# Each word of a line names a phase, which spends some CPU time below a known chain of calls.
require 'zlib'

SECONDS = 0.1
# For the phases whose samples are thinned at random.
THINNED_SECONDS = 1.0
KEPT = []
ONE = { one: 1 }.freeze
NOISE = Random.new(1).bytes(1 << 10).unpack1('b*')

def used = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def for_a_while(seconds = SECONDS)
  finish = used + seconds
  yield while used < finish
end

def count(rounds)
  total = 0
  total = (total + rounds) & 0xffff while (rounds -= 1) > 0 # hot line
  total
end

# Reading the clock has to stay a small part of it, under YJIT too.
def compute(seconds = SECONDS) = for_a_while(seconds) { count(200_000) }

module Shop
  def self.计算 = Table.new.sort

  class Table
    def sort
      compute # calling line
    end
  end
end

def plain = Shop.计算
def pack(seconds = SECONDS) = for_a_while(seconds) { Zlib::Deflate.deflate(NOISE, Zlib::BEST_COMPRESSION) }
def mixed = ONE.each_key { pack }

# Each turn enters and leaves the interpreter, by one of two native functions.
def by_hash = count(2)
def by_catch = count(2)

def busy_calls
  for_a_while(3 * SECONDS) do
    200.times do
      ONE.each_key { by_hash }
      catch { by_catch }
    end
  end
end

def with_lock = compute(THINNED_SECONDS)
def without_lock = pack(THINNED_SECONDS)

def threads
  holder = Thread.new { with_lock }
  # M:N threads share a native thread, and so its CPU clock.
  holder.join if ENV['RUBY_MN_THREADS']
  [holder, Thread.new { without_lock }].each(&:join)
end

def in_fiber = compute(THINNED_SECONDS)
def left = ONE.each_key { Fiber.yield while true }
def right = catch { Fiber.yield while true }

def fibers
  Fiber.new { in_fiber }.resume
  pair = [Fiber.new { left }, Fiber.new { right }]
  for_a_while(3 * SECONDS) { 200.times { pair.each(&:resume) } }
end

def in_child = compute

# The child lives on, since its code can be read only until it ends.
def forks
  done, writer = IO.pipe
  fork { in_child; writer.puts; sleep 600 }
  done.gets
end

def descend(levels, seconds) = levels > 1 ? descend(levels - 1, seconds) : compute(seconds)
def deep = descend(200, SECONDS)
def too_deep = descend(1500, THINNED_SECONDS)

def throws = for_a_while { 100.times { ONE.each_key { raise 'thrown' } rescue count(20) } }

# Each class lives for a moment, and others get its addresses. All names in one stack have the same number.
def make(number)
  eval(<<~RUBY, TOPLEVEL_BINDING, "file_#{number}.rb")
    class Class_#{number}
      def made_#{number} = 1.times { witness_#{number} }
      def witness_#{number} = count(10_000)
    end
  RUBY
  Object.const_get("Class_#{number}").new.send("made_#{number}")
  Object.send(:remove_const, "Class_#{number}")
end

# The last class is kept, so that some can be read however late that is.
def make_many(number)
  for_a_while(3 * SECONDS) do
    20.times { make(number += 1) }
    yield
  end
  kept = KEPT.push(make(number += 1).new).last
  for_a_while(SECONDS / 2) { kept.send("made_#{number}") }
end

def compaction = make_many(500_000) { GC.verify_compaction_references(toward: :empty) }
def after_compaction = plain
def churn = make_many(100_000) { GC.start }
def last = compute

$stdout.sync = true
while (line = $stdin.gets)
  line.split.each { |phase| send(phase) }
  puts
end
