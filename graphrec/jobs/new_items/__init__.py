"""Make new and changed items count without a retraining: encode their text, and publish their vectors and lists."""
