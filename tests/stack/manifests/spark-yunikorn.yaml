apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.0
  image: none.invalid/spark
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  batchScheduler: yunikorn
  driver: {cores: 1, memory: 1g}
  executor:
    instances: 3
    cores: 2
    coreRequest: 1500m
    memory: 6g
    gpu: {name: nvidia.com/gpu, quantity: 1}
