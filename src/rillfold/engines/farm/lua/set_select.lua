-- The window of each key by itself: {{member, score, ...}, ...}.
local pages = {}
for i = FIRST_KEY, #ARGV do
  pages[i - FIRST_KEY + 1] = fetch(ARGV[i], '0', ARGV[3], far)
end
return pages
