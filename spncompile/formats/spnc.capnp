# The parts of SPNC's model files that describe a circuit. Cap'n Proto places a field by its ordinal and type, so
# those must stay as they are, in fields that are never read too. Names and the file's id do not reach the wire.
@0xd3a1c64f9b7e2058;

struct Message {
  union {
    model @0 :Model;
    query @1 :Query;
  }
}

struct Query {
  joint @0 :Joint;

  struct Joint {
    model @0 :Model;
  }
}

struct Model {
  root @0 :Int32;
  columns @1 :Int32;
  name @2 :Text;
  columnType @3 :Text;
  scope @4 :List(Int32);
  nodes @5 :List(Node);
}

struct Node {
  id @0 :Int32;
  isRoot @1 :Bool;
  union {
    product @2 :Product;
    sum @3 :Sum;
    histogram @4 :Histogram;
    gaussian @5 :Gaussian;
    categorical @6 :Categorical;
  }
}

struct Product {
  children @0 :List(Int32);
}

struct Sum {
  children @0 :List(Int32);
  weights @1 :List(Float64);
}

struct Histogram {
  statisticalType @0 :UInt16;
  metaType @1 :UInt16;
  column @2 :Int32;
  breaks @3 :List(Int32);
  densities @4 :List(Float64);
  points @5 :List(Float64);
}

struct Gaussian {
  mean @0 :Float64;
  stdev @1 :Float64;
  column @2 :Int32;
}

struct Categorical {
  column @0 :Int32;
  p @1 :List(Float64);
}
