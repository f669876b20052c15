"""The classes that pickles of the MindSpore face's optimizers may name. The face reads their state and drops them."""

from eager.optim.optimizer import Optimizer

DampenedSGD = FoldedAdam = UncorrectedAdamW = Optimizer
