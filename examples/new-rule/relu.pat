# A sigmoid is never negative, so a ReLU after it does nothing.
rule drop_relu_of_sigmoid: exact
  relu(y @ sigmoid(_)) => y
