# ONNX's recurrent layers. All that does not depend on the state is one product, before the loop.

op onnx.RNN(
  x, w, r, bias?, lengths?, initial_h?;
  activation_alpha = [], activation_beta = [], activations = none, clip = none, direction = "forward",
  hidden_size = none, layout = 0
) since 7 = {
  let f = gate_functions(unless_empty(activations) ?? ["Tanh", "Tanh"], activation_alpha, activation_beta, clip);
  recurrence(x, w, r, bias, lengths, [initial_h], 1, direction, layout, given -> {
    let [d, from_x, r, r_bias, h] = given;
    [map(matmul(h, r) + r_bias + from_x, f[d])]
  })
}

op onnx.GRU(
  x, w, r, bias?, lengths?, initial_h?;
  activation_alpha = [], activation_beta = [], activations = none, clip = none, direction = "forward",
  hidden_size = none, layout = 0, linear_before_reset = 0
) since 7 = {
  let names = unless_empty(activations) ?? ["Sigmoid", "Tanh", "Sigmoid", "Tanh"];
  let functions = gate_functions(names, activation_alpha, activation_beta, clip);
  recurrence(x, w, r, bias, lengths, [initial_h], 3, direction, layout, given -> {
    let [d, from_x, r, r_bias, h] = given;
    let [[f, g, ..], n] = [drop(functions, 2 * d), shape(h)[1]];
    let early = (if linear_before_reset != 0 then 3 else 2) * n;
    let from_h = matmul(h, columns(r, 0, early)) + columns(r_bias, 0, early);
    let [update, reset] = [map(columns(from_x, k * n, n) + columns(from_h, k * n, n), f) for k in range(2)];
    let recalled = if linear_before_reset != 0 then reset * columns(from_h, 2 * n, n)
      else matmul(reset * h, columns(r, 2 * n, n)) + columns(r_bias, 2 * n, n);
    [(1 - update) * map(columns(from_x, 2 * n, n) + recalled, g) + update * h]
  })
}

op onnx.LSTM(
  x, w, r, bias?, lengths?, initial_h?, initial_c?, peepholes?;
  activation_alpha = [], activation_beta = [], activations = none, clip = none, direction = "forward",
  hidden_size = none, input_forget = 0, layout = 0
) since 7 = {
  let names = unless_empty(activations) ?? ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Tanh"];
  let functions = gate_functions(names, activation_alpha, activation_beta, clip);
  let unclipped = gate_functions(names, activation_alpha, activation_beta, none);
  recurrence(x, w, r, bias, lengths, [initial_h, initial_c], 4, direction, layout, given -> {
    let [d, from_x, r, r_bias, h, c] = given;
    let [[f, g, ..], n] = [drop(functions, 3 * d), shape(h)[1]];
    let gates = matmul(h, r) + r_bias + from_x;
    # The gates lie in the order input, output, forget, cell. The first three may look at a cell.
    let gate = pair -> match pair {
      [k, cell] => map(if peepholes == none then columns(gates, k * n, n) else
        columns(gates, k * n, n) + cell * as_type(columns(slice_at(peepholes, 0, d), k * n, n), dtype(c)), f),
    };
    let input = gate([0, c]);
    let cell = (if input_forget == 1 then 1 - input else gate([2, c])) * c + input * map(columns(gates, 3 * n, n), g);
    [gate([1, cell]) * map(cell, unclipped[3 * d + 2]), cell]
  })
}

fn columns(x, start, count) = tensor [..i < take(shape(x), -1), j < count] x[..i, start + j]

# The first state of every step, and the last of each state. `cell` gives the next states from a list: the direction's
# number, the input's share of the gates, the recurrent weights and bias, and the states.
fn recurrence(x, w, r, bias, lengths, initial, gates, direction, layout, cell) = {
  require direction in ["forward", "reverse", "bidirectional"], ["there is no direction called ", direction];
  let backward = if direction == "bidirectional" then [false, true] else [direction == "reverse"];
  let oriented = y -> if layout == 0 then y else transpose(y; perm = [1, 0, 2]);
  let [input, n] = [unhalved(oriented(x)), shape(r)[-1]];
  let state_shape = [len(backward), shape(input)[1], n];
  require rank(x) == 3 and shape(w) == [len(backward), gates * n, shape(x)[2]]
    and shape(r) == [len(backward), gates * n, n] and (bias == none or shape(bias) == [len(backward), 2 * gates * n]),
    ["the weights ", w, " and ", r, ", or the bias, do not fit ", x];
  require all(y == none or shape(oriented(y)) == state_shape for y in initial), ["a first state does not fit ", x];
  let zeros = shape -> fill(; shape, value = 0, dtype = dtype(input));
  let runs = [{
    let biases = if bias == none then zeros([2 * gates * n]) else unhalved(slice_at(bias, 0, d));
    let first =
      [if y == none then zeros(drop(state_shape, 1)) else unhalved(slice_at(oriented(y), 0, d)) for y in initial];
    let weights = y -> transpose(unhalved(slice_at(y, 0, d)); perm = [1, 0]);
    let from_x = matmul(input, weights(w)) + columns(biases, 0, gates * n);
    through_time(from_x, first, lengths, is_backward, given ->
      cell([d, given[0], weights(r), columns(biases, gates * n, gates * n), ..drop(given, 1)]))
  } for [d, is_backward] in enumerate(backward)];
  let [y, ..last] = [stacked([run[k] for run in runs], if k == 0 then 1 else 0) for k in range(1 + len(initial))];
  [as_type(result, dtype(x))
   for result in [if layout == 0 then y else transpose(y; perm = [2, 0, 1, 3]), ..[oriented(state) for state in last]]]
}

# Beyond its length, a batch entry keeps its states and gives zeros. One of no length ends with zeros as its states.
fn through_time(xs, first, lengths, is_backward, step) = {
  let in_order = y ->
    if not is_backward then y else if lengths == none then flipped(y, 0) else onnx.ReverseSequence(y, i64(lengths));
  let ordered = in_order(xs);
  let [..last, ys] = for_each_trip(shape(xs)[0], first, given -> {
    let [t, ..states] = given;
    let next = step([slice_at(ordered, 0, t), ..states]);
    if lengths == none then [..next, next[0]] else {
      let active = tensor [entry < shape(xs)[1], _ < 1] t < i64(lengths[entry]);
      [..[select(active, new, old) for [new, old] in zip(next, states)], select(active, next[0], 0)]
    }
  });
  let has_steps = entry -> if lengths == none then shape(xs)[0] > 0 else lengths[entry] > 0;
  let final = state -> if lengths == none and known(shape(xs)[0] > 0) then state
    else tensor [entry < shape(state)[0], j < shape(state)[1]] if has_steps(entry) then state[entry, j] else 0;
  [in_order(ys), ..[final(state) for state in last]]
}

# A function of scalars for each name. Only those that have an alpha or a beta use one up.
fn gate_functions(names, alphas, betas, clip) = match names {
  [] => [],
  [spelling, ..others] => {
    let name = in_any_case(spelling, ["Sigmoid", "Tanh", "Relu", "Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh",
      "HardSigmoid", "Elu", "Softsign", "Softplus"]);
    let [default_alpha, default_beta] = match name {
      "Affine" => [1.0, 0.0], "ScaledTanh" => [1.0, 1.0], "HardSigmoid" => [0.2, 0.5],
      "LeakyRelu" => [0.01, none], "ThresholdedRelu" | "Elu" => [1.0, none], _ => [none, none],
    };
    let [alpha, beta] = [[..alphas, default_alpha][0], [..betas, default_beta][0]];
    let rest = pair -> if pair[1] is none or pair[0] is [] then pair[0] else drop(pair[0], 1);
    [e -> gate_function(name, if clip is none then e else clamp(e, -clip, clip), alpha, beta),
     ..gate_functions(others, rest([alphas, default_alpha]), rest([betas, default_beta]), clip)]
  },
}

fn gate_function(name, e, alpha, beta) = match name {
  "Sigmoid" => 1 / (1 + exp(-e)),
  "Tanh" => tanh(e),
  "Relu" => max(e, 0),
  "Affine" => alpha * e + beta,
  "LeakyRelu" => if e < 0 then alpha * e else e,
  "ThresholdedRelu" => if e > alpha then e else 0,
  "ScaledTanh" => alpha * tanh(beta * e),
  "HardSigmoid" => clamp(alpha * e + beta, 0, 1),
  "Elu" => if e < 0 then alpha * exp_m1(e) else e,
  "Softsign" => e / (1 + abs(e)),
  "Softplus" => softplus(e),
  _ => { require false, ["there is no activation called ", name]; e },
}
