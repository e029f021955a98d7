# Waits below frames of every kind. It first writes what Ruby says of them to the file that its argument names.
require 'fiddle'

THREAD = Fiddle::Function.new(Fiddle::Handle::DEFAULT['pthread_self'], [], Fiddle::TYPE_LONG).call
$stdout.sync = true

def report(frames) = File.write(ARGV[0], frames.map { "#{_1.label} #{_1.path}:#{_1.lineno}\n" }.join)
def größe = (report(caller_locations(0)); puts THREAD; $stdin.read)

# It is long enough for every part of the index of lines.
eval "def long(n)\n#{(1..120).map { "return long(#{_1 - 1}) if n == #{_1}\n" }.join}größe\nend", nil, 'long.rb', 7

module Shop
  module Sorting
    def sort = [1].each_index { [2].each_index { long(120) } }
  end

  class Table
    @note = 'Wrong'
    include Sorting
    def self.load = new.by_block
    define_method(:by_block) { renamed }
    def original = sort
    alias renamed original
  end

  Named = Class.new do
    @note = 'Wrong'
    def a_method_with_a_name_too_long_to_fit_in_its_object = Table.load
  end

  def self.open = Class.new { def nameless = Named.new.a_method_with_a_name_too_long_to_fit_in_its_object }.new.nameless
end

one = Object.new
def one.alone = Shop.open
catch { one.alone }
