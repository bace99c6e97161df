# Random choices for `tenon check`. The first of any alternatives is the simplest, since shrinking tends to it.

fn any_of(xs) = xs[draw(len(xs))]
fn rarely() = draw(5) == 4
fn some_of(xs) = [x for x in xs if draw(2) == 1]

fn shuffled(xs) = if xs is [] then [] else { let at = draw(len(xs)); [xs[at], ..shuffled(splice(xs, at, []))] }

# What the choices for one instance share: an element type, a shape, and the constants that the rule's clauses mention.
fn sample_theme(literals) = {
  let T = any_of([f32, f32, f32, f32, f32, f32, f32, f32, f64, f16, i32, i64, u8, bool]);
  let axes = any_of([1, 2, 2, 2, 3, 3, 4, 4, 4, 0]);
  let shape = if draw(3) == 2 then repeat(any_of([2, 3]), axes) else [some_extent(literals) for _ in range(axes)];
  [T, if axes > 0 and rarely() then splice(shape, draw(axes), [new_symbol("n")]) else shape, literals]
}

fn some_extent(literals) =
  any_of([1, 2, 3, 4, 2, 3, 4, ..[n for n in literals if sort_of(n) == "index" and 4 < n and n <= 16]])

# One of the rule's own constants, now and then, if there is any of the same sort as the usual value.
fn or_literal(literals, usual) = match [it for it in literals if sort_of(it) == sort_of(usual)] {
  [] => usual,
  alike => if draw(3) == 2 then any_of(alike) else usual,
}

fn fixed(shape) = [if is_static(n) then n else 1 for n in shape]
fn integers(numbers) = constant(i64, [len(numbers)], numbers)
fn filled(T, shape, number) = constant(T, fixed(shape), repeat(cast(number, T), prod(fixed(shape))))

# A constant of numbers from `low` to 2, few of which are round.
fn noise_from(low, T, shape) = {
  let [seed, size] = [draw(100), prod(fixed(shape))];
  let numbers =
    [low + (2 - low) * (((n + seed) * (n + seed + 7) * 37 + 50 * n) % 101 + 1) / 102.0 for n in range(size)];
  constant(T, fixed(shape), [cast(if is_float(T) then number else 3 * number, T) for number in numbers])
}

fn noise(T, shape) = noise_from(-2.0, T, shape)

# A constant for a pattern that asks for one number. `like` is what the operand would otherwise have been.
fn sample_filled(like, number) =
  filled(dtype(like), if known(count(like) <= 8) and (dtype(like) == i64 or rarely()) then shape(like) else [], number)

fn sample_about(number, tolerance) = number * (1 + tolerance * any_of([0.0, 0.9, -0.9]))
