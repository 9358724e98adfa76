"""scikit-learn adapters. They translate and call the API."""
