//! Long chains of ops, one for each step, on which that step has work to do all the way along.

/// The steps that there is a chain for.
pub const STEPS: [&str; 7] = [
    "simplify",
    "hoist-constants",
    "hoist-shapes",
    "form-dispatches",
    "clone-producers",
    "rematerialize",
    "coalesce-loops",
];

/// The text IR of a chain from `%0` to `%ops`.
pub fn chain(step: &str, ops: usize) -> String {
    let link = |n: usize| match step {
        "simplify" if n.is_multiple_of(2) => format!("%{n} + %zero"),
        "simplify" => format!("%{n} * %0"),
        "hoist-constants" => format!("%{n} + %w"),
        "hoist-shapes" => format!("%{n} + %0"),
        "clone-producers" => format!("tensor [i < 4] %{n}[3 - i]"),
        "coalesce-loops" => format!("tensor [i < 2, j < 2] sum [u < 2, v < 2, k < 2] %{n}[i, k] * %w[u, v, k, j]"),
        _ => format!("tensor [i < 4] %{n}[i] + 1"),
    };
    let links: String = (0..ops).map(|n| format!("%{} = {}\n", n + 1, link(n))).collect();
    let (start, end) = match step {
        "simplify" => ("input \"x\" %0: i32[4]\n%zero = constant(i32, [4], [0, 0, 0, 0])", String::new()),
        "hoist-constants" => ("%w = constant(f32, [9], [1, 2, 3, 4, 5, 6, 7, 8, 9])\n%0 = -%w", String::new()),
        "hoist-shapes" => ("input \"x\" %x: f32[$n]\n%0 = onnx.Shape(%x)", String::new()),
        "clone-producers" => {
            ("input \"x\" %0: f32[4]", format!("%y = dispatch {{\n%z = tensor [i < 4] -%{ops}[i]\nyield %z\n}}"))
        }
        "rematerialize" => ("input \"x\" %0: f32[4]\n%y = dispatch {", format!("yield %{ops}\n}}")),
        "coalesce-loops" => (
            "input \"x\" %0: f32[2, 2]\ninput \"w\" %w: f32[2, 2, 2, 2]\n%y = tiles f32[2, 2] [] {",
            format!("yield %{ops}\n}}"),
        ),
        _ => ("input \"x\" %0: f32[4]", String::new()),
    };
    let result = if end.is_empty() { ops.to_string() } else { "y".into() };
    format!("tenon 1\n{start}\n{links}{end}\noutput \"y\" %{result}\n")
}
