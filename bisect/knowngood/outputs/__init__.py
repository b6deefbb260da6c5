"""Text made from results: locks, reports, repros, the heatmap."""
