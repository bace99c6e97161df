//! The data in `tenon report`'s page. tests/browser.py tries the page itself.

use crate::onnx_builder::Graph;
use crate::support::{Folder, assert_contains};

#[test]
fn a_page_has_every_part_and_no_name_can_end_its_data() {
    let (folder, name) = (Folder::new(), "</script><b>/*\u{a0}data\u{a0}*/");
    let graph = Graph::default().input("x", &["n", "n"]).node(&format!("{name} MatMul x x"));
    folder.write("model.onnx", graph.node(&format!("y MatMul {name} {name}")).model(13));
    folder.tenon("report model.onnx --dim n=20").succeeds();
    let page = std::fs::read_to_string(folder.path("report.html")).unwrap();
    let (data, _) = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap();
    let data: serde_json::Value = serde_json::from_str(data).unwrap();
    assert_eq!((&data["dispatches"][0]["node"], &data["dispatches"][1]["reads"]), (&name.into(), &vec![0].into()));
    assert_contains(data["kernels"][0]["code"].as_str().unwrap(), "call_indirect");
    assert_eq!(data["profile"]["Ok"]["lines"][0]["launches"].as_f64().map(f64::round), Some(2.0));
    assert_eq!(data["dispatches"][1]["node"], "y", "dispatches that share a kernel keep their own names");
    let lowering = data["steps"].as_array().unwrap().iter().find(|it| it["name"] == "lower-onnx").unwrap();
    assert_eq!(lowering["rules"], serde_json::json!([["lower_foreign", 2]]));
    assert_contains(lowering["diff"].as_str().unwrap(), "= matmul(");
}
