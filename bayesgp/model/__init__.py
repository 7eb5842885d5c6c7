"""The models that users build: data, a prior of f, a likelihood and the hyperparameters."""
