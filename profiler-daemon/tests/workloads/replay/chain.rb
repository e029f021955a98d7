# Keeps its main thread in outer, middle and leaf.
def leaf
  total = 0
  total ^= 1 while true
end

# A call through C enters the interpreter again.
def middle = [0].sort_by { leaf }

def outer
  puts 'ready'
  $stdout.flush
  middle
end

outer
