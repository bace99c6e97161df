# A vendor's operator. Its type, its meaning and its code on every target follow from this line.
op example.Swish(x; beta = 1.0) since 1 = tensor [..i < shape(x)] x[..i] / (1 + exp(-beta * x[..i]))
