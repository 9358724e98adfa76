"""From the user's table to the arrays that learners take."""
