"""What a task is: its settings, prompt, stages, scorers and judge, and the items that they make."""
