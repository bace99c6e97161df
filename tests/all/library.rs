//! The library as a program embeds it.

use std::cell::Cell;

use tenon::{Buffer, Error, Model, Options, Source, Tensor, View};

use crate::support::{floats, noise};

const DIGITS: &str = "examples/digits/model.onnx";

fn model(program: &str) -> Model {
    Model::new(Source::text(&format!("tenon 1\n{program}")), &Options::default()).unwrap()
}

#[test]
fn bytes_load_like_a_file() {
    let model = Model::from_bytes(std::fs::read(DIGITS).unwrap(), &Options::default()).unwrap();
    let x = noise("x", &[3, 1, 8, 8]);
    assert_eq!(model.run(&[&x]).unwrap(), Model::load(DIGITS, &Options::default()).unwrap().run(&[&x]).unwrap());
    assert_eq!(model.output_types().unwrap()[0].to_string(), "f32[$batch, 10]");
}

#[test]
fn an_output_that_is_a_borrowed_input_outlives_it() {
    let model = model("input \"x\" %x: f32[$n]\n%y = reshape(%x, [1, $n])\noutput \"y\" %y\noutput \"x\" %x");
    for length in [0, 3] {
        let mut x = vec![1.0_f32; length];
        let outputs = model.run_views(&[View::new(&[length], &x)]).unwrap();
        x.fill(2.0);
        assert_eq!(outputs, [floats(&[1, length], &vec![1.0; length]), floats(&[length], &vec![1.0; length])]);
    }
}

#[test]
#[cfg(feature = "ndarray")]
fn arrays_of_any_layout_go_in_and_out() {
    let model = model("input \"x\" %x: f32[$m, $n]\n%y = -%x\noutput \"y\" %y");
    let x = ndarray::array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    for view in [x.view(), x.t(), x.slice(ndarray::s![..;-1, ..;2])] {
        let outputs = model.run_views(&[view.into()]).unwrap();
        assert_eq!(tenon::to_array::<f32>(&outputs[0]).unwrap(), (-&view).into_dyn());
    }
}

#[test]
fn buffers_are_filled_together_or_not_at_all() {
    let model = model("input \"x\" %x: i32[$n]\n%y = -%x\n%z = %x * %x\noutput \"y\" %y\noutput \"z\" %z");
    let (x, mut y, mut z) = ([View::new(&[2], &[2_i32, 3])], [0_i32; 3], [0_i32; 2]);
    let short = model.run_into(&x, &mut [Buffer::new(&mut y), Buffer::new(&mut z[..1])]);
    assert!(matches!(short, Err(Error::Input(message)) if message.contains("`z`")) && y == [0; 3]);
    assert_eq!(model.run_into(&x, &mut [Buffer::new(&mut y), Buffer::new(&mut z)]).unwrap(), [[2], [2]]);
    assert_eq!((y, z), ([-2, -3, 0], [4, 9]));
}

#[test]
fn errors_say_whose_fault_they_are() {
    let model = model("input \"x\" %x: i32[2]\n%y = 1 / %x\noutput \"y\" %y");
    let run = |views: &[View]| model.run_views(views).unwrap_err();
    for wrong in [View::new(&[2], &[1_i32]), View::new(&[1], &[1_i32]), View::new(&[2], &[true; 2])] {
        assert!(matches!(run(&[wrong]), Error::Input(_)));
    }
    assert!(matches!(run(&[]), Error::Input(_)));
    assert!(matches!(run(&[View::new(&[2], &[1_i32, 0])]), Error::Run(_)));
}

#[test]
fn a_loop_stops_when_asked() {
    let model = model(
        "%s = literal(i64, [], [0])\n%y = iterate(1000, true, [%s], given -> [true, given[1] + 1])[0]\noutput \"y\" %y",
    );
    let asked = Cell::new(0);
    assert!(matches!(model.run_until(&[], &|| asked.replace(asked.get() + 1) == 9), Err(Error::Interrupted)));
    assert_eq!(asked.get(), 10);
    assert_eq!(model.run(&[]).unwrap(), [Tensor::from_slice(&[], &[1000_i64]).unwrap()]);
}

#[test]
fn eight_threads_with_mixed_shapes_get_the_bits_of_one() {
    let model = Model::load(DIGITS, &Options::default()).unwrap();
    let inputs = [1, 300, 7, 0, 64].map(|batch| noise("x", &[batch, 1, 8, 8]));
    let expected = inputs.each_ref().map(|x| model.run(&[x]).unwrap());
    let caller = |first: usize| {
        for n in (first..first + 100).map(|n| n % inputs.len()) {
            assert_eq!(model.run(&[&inputs[n]]).unwrap(), expected[n]);
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|first| _ = scope.spawn(move || caller(first))));
}
