//! Writes ONNX files field by field, apart from the reader that they test.

use prost::encoding::{WireType, encode_key, encode_varint};
use tenon::{Model, Options, Tensor};

use crate::support::Folder;

pub fn load(bytes: Vec<u8>, options: &Options) -> tenon::Result<Model> {
    Model::load(Folder::new().write("model.onnx", bytes), options)
}

/// A protobuf message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn integer(mut self, field: u32, value: i64) -> Message {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value as u64, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Message {
        prost::encoding::bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A graph whose output is `y`.
#[derive(Clone, Default)]
pub struct Graph(Message);

impl Graph {
    /// An f32 input. An extent that is not a number is a symbol.
    pub fn input(self, name: &str, shape: &[&str]) -> Graph {
        self.typed_input(name, 1, shape)
    }

    /// An input of the element type with ONNX's number.
    pub fn typed_input(self, name: &str, dtype: i64, shape: &[&str]) -> Graph {
        let dimension = |extent: &str| {
            extent.parse().map_or(Message::default().bytes(2, extent), |size| Message::default().integer(1, size))
        };
        let shape = shape.iter().fold(Message::default(), |shape, extent| shape.bytes(1, dimension(extent)));
        let ty = Message::default().bytes(1, Message::default().integer(1, dtype).bytes(2, shape));
        Graph(self.0.bytes(11, Message::default().bytes(1, name).bytes(2, ty)))
    }

    /// An f32 input that declares no rank.
    pub fn unranked_input(self, name: &str) -> Graph {
        let ty = Message::default().bytes(1, Message::default().integer(1, 1));
        Graph(self.0.bytes(11, Message::default().bytes(1, name).bytes(2, ty)))
    }

    /// An output that comes before `y`.
    pub fn output(self, name: &str) -> Graph {
        Graph(self.0.bytes(12, Message::default().bytes(1, name)))
    }

    /// An initialiser that holds a string.
    pub fn text(self, name: &str) -> Graph {
        Graph(self.0.bytes(5, Message::default().integer(2, 8).bytes(6, "cat").bytes(8, name)))
    }

    pub fn weight(self, name: &str, tensor: &Tensor) -> Graph {
        Graph(self.0.bytes(5, tenon_onnx::encode_tensor(name, tensor).unwrap()))
    }

    /// A vector of f32 that lies in another file.
    pub fn external(self, name: &str, length: i64, location: &str, offset: usize) -> Graph {
        let entry = |key: &str, value: &str| Message::default().bytes(1, key).bytes(2, value);
        let tensor = Message::default().integer(1, length).integer(2, 1).bytes(8, name).integer(14, 1);
        Graph(
            self.0.bytes(
                5,
                tensor.bytes(13, entry("location", location)).bytes(13, entry("offset", &offset.to_string())),
            ),
        )
    }

    /// A node, from `OUTPUT,.. [DOMAIN.]OPERATOR INPUT.. NAME=INTEGER.. NAME=INTEGER,INTEGER,..`.
    pub fn node(self, text: &str) -> Graph {
        self.node_with(text, [])
    }

    /// The same, with the list of modules that PyTorch would record.
    pub fn node_in(self, text: &str, modules: &str) -> Graph {
        let scopes = Message::default().bytes(1, "pkg.torch.onnx.name_scopes").bytes(2, modules);
        Graph(self.0.bytes(1, Graph::message(text, []).bytes(9, scopes)))
    }

    /// The same, with subgraphs among its attributes.
    pub fn node_with<const N: usize>(self, text: &str, subgraphs: [(&str, Graph); N]) -> Graph {
        Graph(self.0.bytes(1, Graph::message(text, subgraphs)))
    }

    fn message<const N: usize>(text: &str, subgraphs: [(&str, Graph); N]) -> Message {
        let words: Vec<&str> = text.split(' ').collect();
        let part = |node: Message, word: &&str| match word.split_once('=') {
            None => node.bytes(1, word),
            Some((name, value)) => {
                let (field, kind) = if value.contains(',') { (8, 7) } else { (3, 2) };
                let attribute = Message::default().bytes(1, name).integer(20, kind);
                node.bytes(
                    5,
                    value.split_terminator(',').fold(attribute, |it, item| it.integer(field, item.parse().unwrap())),
                )
            }
        };
        let (domain, operator) = words[1].rsplit_once('.').unwrap_or(("", words[1]));
        let node = words[0].split(',').fold(Message::default(), |node, output| node.bytes(2, output));
        let node = words[2..].iter().fold(node.bytes(4, operator).bytes(7, domain), part);
        let subgraph = |node: Message, (name, graph): (&str, Graph)| {
            node.bytes(5, Message::default().bytes(1, name).integer(20, 5).bytes(6, graph.finish()))
        };
        subgraphs.into_iter().fold(node, subgraph)
    }

    fn finish(self) -> Message {
        self.0.bytes(12, Message::default().bytes(1, "y"))
    }

    pub fn model(self, opset: i64) -> Vec<u8> {
        Message::default().integer(1, 8).bytes(7, self.finish()).bytes(8, Message::default().integer(2, opset)).0
    }
}
