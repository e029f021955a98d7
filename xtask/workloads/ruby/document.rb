# Has RDoc parse Ruby's own library and format its comments. It begins at one line of input, and ends at the next.
require 'rdoc/rdoc'
require 'tmpdir'

$stdout.sync = true
# RDoc warns of each file that a comment includes and that is not installed.
$VERBOSE = nil
sources = %w[net uri optparse.rb fileutils.rb].map { |name| File.join(RbConfig::CONFIG['rubylibdir'], name) }
puts
$stdin.gets
Integer(ARGV[0]).times do
  Dir.mktmpdir { |folder| RDoc::RDoc.new.document(['--quiet', '--op', "#{folder}/html", *sources]) }
end
puts
$stdin.gets
