//! Random programs of the layers that models have.

use fastrand::Rng;
use tenon::Tensor;

/// A program under construction. Its values stay small, so that errors stay comparable.
pub struct Layers {
    rng: Rng,
    inputs: String,
    statements: String,
    weights: Vec<(String, Tensor)>,
    /// The shape of each value: numbers, and the symbol `$n`.
    values: Vec<Vec<String>>,
}

impl Layers {
    fn extent(&mut self) -> String {
        (*self.rng.choice(&["1", "2", "3", "4", "7", "16", "19", "$n"]).unwrap()).into()
    }

    fn push(&mut self, value: String, shape: Vec<String>) -> usize {
        self.statements += &format!("%{} = {value}\n", self.values.len());
        self.values.push(shape);
        self.values.len() - 1
    }

    /// A weight or an input.
    fn leaf(&mut self, shape: Vec<String>) -> usize {
        let (name, extents) = (format!("x{}", self.values.len()), shape.join(", "));
        match shape.iter().map(|extent| extent.parse().ok()).collect::<Option<Vec<usize>>>() {
            Some(sizes) if self.rng.u8(..3) > 0 => {
                self.weights.push((name.clone(), crate::support::noise(&name, &sizes)));
                self.push(format!("weight(f32, [{extents}], \"{name}\")"), shape)
            }
            _ => {
                self.inputs += &format!("input \"{name}\" %{name}: f32[{extents}]\n");
                self.push(format!("%{name}"), shape)
            }
        }
    }

    fn grow(&mut self) {
        let x = self.rng.usize(self.values.len().saturating_sub(2)..self.values.len());
        let mut shape = self.values[x].clone();
        let (rank, axis) = (shape.len(), self.rng.usize(..shape.len()));
        let size: Option<usize> = shape[axis].parse().ok();
        let on_axis = |value: &str, others: &str| {
            format!("[{}]", Vec::from_iter((0..rank).map(|a| if a == axis { value } else { others })).join(", "))
        };
        let value = match (self.rng.u8(..15), size) {
            (0 | 1, _) => format!(
                "{}(%{x})",
                self.rng.choice(["relu", "tanh", "sigmoid", "gelu", "abs", "neg", "sin", "erf"]).unwrap()
            ),
            (2 | 3, _) => {
                let twin = (0..x).rfind(|&other| self.values[other] == shape).filter(|_| self.rng.bool());
                let broadcast = shape[axis..]
                    .iter()
                    .map(|extent| if self.rng.u8(..4) == 0 { "1".into() } else { extent.clone() })
                    .collect();
                let other = twin.unwrap_or_else(|| self.leaf(broadcast));
                format!("{}(%{x}, %{other})", self.rng.choice(["add", "add", "sub", "mul", "max", "min"]).unwrap())
            }
            (4, _) => {
                let mut perm: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut perm);
                shape = perm.iter().map(|&axis| shape[axis].clone()).collect();
                format!("transpose(%{x}; perm = {perm:?})")
            }
            (5, _) => {
                shape[axis] = "1".into();
                format!(
                    "{}(%{x}; axes = [{axis}])",
                    self.rng.choice(["reduce_mean", "reduce_max", "reduce_min"]).unwrap()
                )
            }
            (6, _) if self.rng.bool() => format!("softmax(%{x}; axis = {axis})"),
            (6, _) => format!("standardize(%{x}; axes = [{axis}], epsilon = 0.1)[0]"),
            (7 | 8, _) if rank > 1 => {
                let columns =
                    if self.rng.u8(..3) == 0 && rank < 4 { self.rng.usize(30..140).to_string() } else { self.extent() };
                let batch = if self.rng.bool() { &shape[..rank - 2] } else { &[] };
                let right = self.leaf([batch, &[shape[rank - 1].clone(), columns.clone()]].concat());
                shape[rank - 1] = columns;
                let product = self.push(format!("matmul(%{x}, %{right})"), shape.clone());
                format!("min(%{product}, 2)")
            }
            (9 | 10, _)
                if let (Ok(channels), true) = (
                    shape.get(1).map_or("", String::as_str).parse::<usize>(),
                    rank > 2 && !shape[2..].contains(&"$n".into()),
                ) =>
            {
                let (window, stride, spatial) = (self.rng.usize(1..4), self.rng.usize(1..3), rank - 2);
                let settings =
                    format!("strides = {:?}, pads = {:?}", vec![stride; spatial], vec![window / 2; 2 * spatial]);
                shape[2..].iter_mut().for_each(|it| {
                    *it = ((it.parse::<usize>().unwrap_or(1) + window / 2 * 2 - window) / stride + 1).to_string()
                });
                if self.rng.u8(..4) == 0 {
                    format!(
                        "onnx.{}Pool(%{x}; kernel_shape = {:?}, {settings})",
                        self.rng.choice(["Max", "Average"]).unwrap(),
                        vec![window; spatial]
                    )
                } else {
                    let groups = if self.rng.u8(..4) == 0 && channels < 8 { channels } else { 1 };
                    let filters = groups
                        * if groups == 1 { self.rng.choice([1, 5, 16, 70]).unwrap() } else { self.rng.usize(1..3) };
                    let weights = self.leaf(
                        [vec![filters, channels / groups], vec![window; spatial]]
                            .concat()
                            .iter()
                            .map(usize::to_string)
                            .collect(),
                    );
                    shape[1] = filters.to_string();
                    let bias = self.leaf(vec![shape[1].clone()]);
                    format!("onnx.Conv(%{x}, %{weights} / 4, %{bias}; group = {groups}, {settings})")
                }
            }
            (11, Some(size)) if size % 2 == 0 && rank < 4 => {
                shape.splice(axis..=axis, ["2".into(), (size / 2).to_string()]);
                format!("reshape(%{x}, [{}])", shape.join(", "))
            }
            (11, Some(size)) if let Some(Ok(next)) = shape.get(axis + 1).map(|it| it.parse::<usize>()) => {
                shape.splice(axis..axis + 2, [(size * next).to_string()]);
                format!("reshape(%{x}, [{}])", shape.join(", "))
            }
            (12, Some(size)) => {
                shape[axis] = size.div_ceil(2).to_string();
                format!(
                    "slice(%{x}; starts = {}, steps = {}, sizes = [{}])",
                    on_axis(&(size - 1).to_string(), "0"),
                    on_axis("-2", "1"),
                    shape.join(", ")
                )
            }
            (13, Some(size)) => {
                shape[axis] = (2 * size).to_string();
                format!("concat(%{x}, -%{x}; axis = {axis})")
            }
            (14, Some(size)) => {
                shape[axis] = (size + 3).to_string();
                format!("pad(%{x}; before = {}, after = {}, value = 0.5)", on_axis("1", "0"), on_axis("2", "0"))
            }
            _ => format!("%{x} / 3"),
        };
        self.push(value, shape);
    }

    /// The text and weights of a random program.
    pub fn program(seed: u64) -> (String, Vec<(String, Tensor)>) {
        let mut builder = Layers {
            rng: Rng::with_seed(seed),
            inputs: String::new(),
            statements: String::new(),
            weights: Vec::new(),
            values: Vec::new(),
        };
        let shape: Vec<String> =
            (0..builder.rng.usize(1..5)).map(|axis| if axis == 3 { "5".into() } else { builder.extent() }).collect();
        builder.inputs = format!("input \"x\" %x: f32[{}]\n", shape.join(", "));
        builder.push("%x".into(), shape);
        let elements = |shape: &Vec<String>| shape.iter().map(|extent| extent.parse().unwrap_or(9)).product::<usize>();
        for _ in 0..builder.rng.usize(2..10) {
            if builder.values.iter().all(|shape| elements(shape) < 6000) {
                builder.grow();
            }
        }
        let (last, other) = (builder.values.len() - 1, builder.rng.usize(..builder.values.len()));
        (
            format!("tenon 1\n{}{}output \"y\" %{last}\noutput \"z\" %{other}\n", builder.inputs, builder.statements),
            builder.weights,
        )
    }
}

pub fn assert_agree(found: &[Tensor], expected: &[Tensor], context: &str) {
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.ty(), expected.ty());
        // The terms are near 1, so a sum that cancels still has an error on that scale.
        for (a, b) in found.numbers().zip(expected.numbers()).map(|(a, b)| (a.to_f64(), b.to_f64())) {
            let is_close = b.is_finite() && (a - b).abs() <= 1e-4 * b.abs().max(1.0);
            assert!(is_close || a == b || a.is_nan() && b.is_nan(), "{a} is not {b} for {context}");
        }
    }
}
