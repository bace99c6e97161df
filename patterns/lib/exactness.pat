# The stock pipelines keep exact results exact: if inputs and weights are small whole numbers, and each operator's result
# can be represented, that is the result. So a rewrite that rounds differently needs a number that was rounded already.

# Whether an f32 has more than 16 significant bits, as 1e-5 and the root of 2 do.
fn is_rounded(c) = known(bit_and(to_bits(f32(c)), 255) != 0)

fn is_power_of_two(c) = known(bit_and(to_bits(f64(c)), shift_left(1, 52) - 1) == 0 and 0 < abs(c) and abs(c) < inf)

# Whether a constant comes from weights that were learnt, and not from counts or masks and their halves and quarters.
fn is_learnt(w) = any(is_multiple(root, 1.0 / 256) is false for root in roots(w))
