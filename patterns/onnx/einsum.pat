# ONNX's Einsum. A term is a tensor and a label for each axis: a letter's place in the alphabet, or for an axis under
# an ellipsis, its negative place from the ellipsis's end.

op onnx.Einsum(..xs; equation) since 12 = {
  let [left, ..right] = split_list(without(characters(equation), [" "]), ">");
  require right is [] or len(right) == 1 and left is [.., "-"], ["the equation ", equation, " has a malformed arrow"];
  let texts = split_list(if right is [] then left else take(left, -1), ",");
  require len(texts) == len(xs), ["the equation ", equation, " does not have ", len(xs), " operands"];
  let terms = [
    {
      let labels = einsum_labels(text, rank(x) - len(without(text, ["."])));
      require len(labels) == rank(x), ["the equation ", equation, " does not fit ", x];
      [unhalved(x), labels]
    }
    for [x, text] in zip(xs, texts)
  ];
  let used = labels_of(terms);
  let output = match right {
    [text] => einsum_labels(text, -min([0, ..used])),
    [] => sort_by([a for a in unique(used) if a < 0 or len(without(used, [a])) == len(used) - 1], a -> a),
  };
  require unique(output) == output and all(a in used for a in output),
    ["each label of the output of ", equation, " must occur in it once, and in an operand"];
  as_type(contract_all(terms, output), dtype(xs[0]))
}

# The runs of items between the separators.
fn split_list(xs, separator) = {
  let cuts = [-1, ..[n for [n, x] in enumerate(xs) if x == separator], len(xs)];
  [pick(xs, range(cuts[n] + 1, cuts[n + 1])) for n in range(len(cuts) - 1)]
}

# The labels in some characters, where an ellipsis stands for so many axes.
fn einsum_labels(text, hidden) = match text {
  [] => [],
  [".", ".", ".", ..rest] if not "." in rest => [..range(-hidden, 0), ..einsum_labels(rest, 0)],
  [letter, ..rest] => {
    let label = position(alphabet(), letter);
    require label != none, ["an equation has ", letter, " where a letter or its one ellipsis should be"];
    [label, ..einsum_labels(rest, hidden)]
  },
}

fn labels_of(terms) = [a for [_, labels] in terms for a in labels]

# Multiplies the first term by the one that leaves the fewest axes, until only one is left.
fn contract_all(terms, output) = match terms {
  [only] => contract_terms([only], output)[0],
  # To try every pair of many terms would take too long, so each half keeps what the other or the output needs.
  _ if len(terms) > 16 => {
    let halves = [take(terms, len(terms) // 2), drop(terms, len(terms) // 2)];
    let labels = [unique(labels_of(half)) for half in halves];
    let kept = [[a for a in labels[n] if a in output or a in labels[1 - n]] for n in range(2)];
    contract_all([[contract_all(half, own), own] for [half, own] in zip(halves, kept)], output)
  },
  [head, ..rest] => {
    let needed = n -> [..output, ..labels_of(splice(rest, n, []))];
    let kept = n -> [a for a in unique(labels_of([head, rest[n]])) if a in needed(n)];
    let [n, .._] = sort_by(range(len(rest)), n -> len(kept(n)));
    let pair = [summed_alone(head, [..needed(n), ..rest[n][1]]), summed_alone(rest[n], [..needed(n), ..head[1]])];
    contract_all([contract_terms(pair, kept(n)), ..splice(rest, n, [])], output)
  },
}

# A label that nothing else needs is summed before the product, not in it.
fn summed_alone(term, needed) = {
  let kept = [a for a in unique(term[1]) if a in needed];
  if kept == term[1] then term else contract_terms([term], kept)
}

# The term with these labels that is the product of one or two others, summed over the rest of theirs.
fn contract_terms(terms, kept) = {
  let summed = without(unique(labels_of(terms)), kept);
  let extents = labels ->
    [common_extent([n for [x, own] in terms for [b, n] in zip(own, shape(x)) if a == b]) for a in labels];
  let y = tensor [..i < extents(kept)] sum [..k < extents(summed)]
    match [at(x, [[..i, ..k][position([..kept, ..summed], a)] for a in labels]) for [x, labels] in terms] {
      [e] => e,
      [a, b] => a * b,
    };
  [y, kept]
}

fn common_extent(extents) = match extents { [n] => n, [n, ..rest] => broadcast_shape([n], [common_extent(rest)])[0] }
