"""What people expect around a feed: groups, notifications, reactions and ranking."""
