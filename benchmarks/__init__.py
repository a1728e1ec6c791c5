"""Speed, endurance and accuracy, measured side by side with baselines."""
