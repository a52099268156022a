"""Turn an attempt into a reward, with a task's check or the batch's scorer."""
