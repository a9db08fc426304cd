"""Activity feeds, live stats and the records behind them, on values that merge."""
