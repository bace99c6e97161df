# ONNX's TfIdfVectorizer, for tokens that are integers.

op onnx.TfIdfVectorizer(
  x: _[..outer, length];
  max_gram_length, max_skip_count, min_gram_length, mode, ngram_counts, ngram_indexes, pool_int64s, weights = none
) since 9 = {
  require mode in ["TF", "IDF", "TFIDF"], ["there is no mode of weighting called ", mode];
  require 0 < min_gram_length and min_gram_length <= max_gram_length and max_skip_count >= 0,
    "the lengths of n-grams must be positive and in order, and the skip must not be negative";
  let bounds = [..ngram_counts, len(pool_int64s)];
  let sizes = [(bounds[k + 1] - bounds[k]) // (k + 1) for k in range(len(ngram_counts))];
  require sum(sizes) == len(ngram_indexes), ["there must be an index for each of the ", sum(sizes), " n-grams"];
  require weights is none or len(weights) == sum(sizes), "there must be a weight for each n-gram";
  let [rows, slots] = [prod(outer), max(ngram_indexes) + 1];
  let counts = concat(..[
    if size == 0 or k + 1 < min_gram_length or k + 1 > max_gram_length
    then fill(; shape = [size, rows], value = 0, dtype = f32)
    else count_grams(
      reshape(i64(x), [rows, length]), constant(i64, [size, k + 1], drop(take(pool_int64s, bounds[k + 1]), bounds[k])),
      if k == 0 then 1 else max_skip_count + 1)
    for [k, size] in enumerate(sizes)
  ]; axis = 0);
  let seen = if mode == "IDF" then min(counts, 1) else counts;
  let scores = if mode == "TF" or weights is none then seen else seen * constant(f32, [len(weights), 1], weights);
  let targets = constant(i64, [len(ngram_indexes)], ngram_indexes);
  let y = scatter(fill(; shape = [slots, rows], value = 0, dtype = f32), targets, scores, "add");
  reshape(transpose(y; perm = [1, 0]), [..outer, slots])
}

# How often each row of `grams` occurs in each row of tokens, with its items up to `gaps` apart. Each run of tokens is
# looked up by a binary search.
fn count_grams(tokens, grams, gaps) = {
  let [[rows, length], [size, n]] = [shape(tokens), shape(grams)];
  let order = in_turn(iota(; size), reverse(range(n)), step -> {
    let [order, k] = step;
    gather(order, argsort(tensor [j < size] grams[order[j], k]; axis = 0, count = size); axis = 0)
  });
  let [sorted, runs] = [gather(grams, order; axis = 0), [rows, gaps, length]];
  let pairs = it -> {
    let [[row, gap, start], entry] = it;
    [[sorted[entry, k], tokens[row, start + k * (gap + 1)] ?? 0] for k in range(n)]
  };
  let found = in_turn(fill(; shape = runs, value = 0, dtype = i64), search_steps(size), step -> {
    let [low, distance] = step;
    tensor [..i < runs] if in_lexical_order(pairs([i, low[..i] + distance])) then low[..i] + distance else low[..i]
  });
  let hits = tensor [..i < runs]
    f32(i[2] + (n - 1) * (i[1] + 1) < length and all(a == b for [a, b] in pairs([i, found[..i]])));
  let places = tensor [..i < runs, a < 2] [order[found[..i]], i[0]][a];
  scatter_slices(fill(; shape = [size, rows], value = 0, dtype = f32), places, hits; combiner = "add")
}

# The distances by which a binary search of n entries may move on.
fn search_steps(n) = if n <= 1 then [] else [n // 2, ..search_steps(n - n // 2)]

# Whether the first items of some pairs, read as a word, do not come after the second items.
fn in_lexical_order(pairs) = match pairs { [] => true, [[a, b], ..rest] => a < b or a == b and in_lexical_order(rest) }
