use crate::assert_labels;

#[test]
#[rustfmt::skip]
fn python() {
    assert_labels(&[
        ("0.2", "requirements.txt", "a2a-sdk==0.2.16"),
        ("0.3", "requirements.txt", "A2A_SDK[grpc, sql] ~= 0.3.4 ; python_version > '3.9'"),
        ("0.3", "requirements.txt", "a2a-sdk<1"),
        ("0.2", "requirements.txt", "a2a-sdk<0.3"),
        ("0.3", "requirements.txt", "a2a-sdk<2,>=0.3"),
        ("none", "requirements.txt", "a2a-sdk\n1password==1.0"),
        ("1.0", "pyproject.toml", "version = \"0.2.0\"\ndependencies = [\"a2a-sdk[all]>=1.0.0a1\"]"),
        ("none", "pyproject.toml", "dependencies = [\"a2a-sdk\"]\nversion = \"0.2.0\""),
        ("0.3", "pyproject.toml", "a2a-sdk = \"^0.3.1\""),
        ("0.3", "pyproject.toml", "dependencies = [\"a2a-sdk (>=0.3.1,<0.4.0)\"]"),
        ("1.0", "pyproject.toml", "a2a-sdk = { extras = [\"grpc\"], version = \"^1.0\" }"),
        ("0.3", "uv.lock", "deps = [{ name = \"a2a-sdk\" }]\n[[package]]\nname = \"a2a-sdk\"\nversion = \"0.3.9\""),
        ("1.0", "Pipfile.lock", r#"{"a2a-sdk": {"hashes": ["sha256:00"], "version": "==1.0.2"}}"#),
        ("0.3", "requirements.txt", "a2a-sdk @ git+https://example.com/a2a-python.git@v0.3.4"),
        ("0.3", "environment.yml", "  - a2a-sdk=0.3.5"),
        ("0.3", "a.md", "安装：`pip install \"a2a-sdk==0.3.*\"`"),
    ]);
}

#[test]
#[rustfmt::skip]
fn npm_go_and_cargo() {
    assert_labels(&[
        ("0.2", "package.json", r#"{"version": "1.0.0", "dependencies": {"@a2a-js/sdk": "^0.2.4"}}"#),
        ("1.0", "package.json", r#"{"dependencies": {"@a2a-js/sdk": "1.x"}}"#),
        ("0.3", "package-lock.json", "\"node_modules/@a2a-js/sdk\": {\n  \"version\": \"0.3.4\"}"),
        ("0.3", "yarn.lock", "\"@a2a-js/sdk@npm:^0.3.1\":\n  version: 0.3.4"),
        ("1.0", "pnpm-lock.yaml", "'@a2a-js/sdk':\n  specifier: ^1.0.0\n  version: 1.0.1"),
        ("0.3", "go.mod", "require github.com/a2aproject/a2a-go v0.3.7"),
        ("0.3", "go.mod", "require github.com/a2aproject/a2a-go v0.0.0-20251002080541-9ad49808155b"),
        ("1.0", "go.mod", "require github.com/a2aproject/a2a-go v1.0.0-alpha.3"),
        ("1.0", "go.sum", "github.com/a2aproject/a2a-go/v2 v2.3.1/go.mod h1:AAAA"),
        ("1.0", "Cargo.toml", "a2a = { package = \"a2a-lf\", version = \"0.2.4\" }"),
        ("1.0", "Cargo.toml", "a2a-server-lf = \"0.2\""),
        ("1.0", "Cargo.lock", "name = \"agntcy-a2a-client\"\nversion = \"0.1.3\""),
    ]);
}

#[test]
#[rustfmt::skip]
fn maven_gradle_and_nuget() {
    assert_labels(&[
        ("0.2", "pom.xml", "<groupId>io.github.a2asdk</groupId>\n<artifactId>a2a-java-sdk-client</artifactId>\n<version>0.2.5</version>"),
        ("0.3", "pom.xml", "<sdk>0.3.2.Final</sdk>\n<groupId>io.github.a2asdk</groupId>\n<artifactId>x</artifactId>\n<version>${sdk}</version>"),
        ("0.3", "pom.xml", "<properties>\n  <a2a.sdk.version>0.3.2.Final</a2a.sdk.version>\n</properties>"),
        ("0.3", "pom.xml", "<artifactId>x</artifactId>\n<groupId>io.github.a2asdk</groupId>\n<version>0.3.2.Final</version>"),
        ("0.3", "pom.xml", "<groupId>io.github.a2asdk</groupId><artifactId>x</artifactId>\n<!-- pinned -->\n<scope>test</scope>\n<version>0.3.2.Final</version>"),
        ("0.3", "pom.xml", "<properties><a2a.version>0.3.2.Final</a2a.version></properties>"),
        ("0.3", "gradle.properties", "a2aVersion=0.3.2.Final"),
        ("none", "app.properties", "a2a.version=0.1.0"),
        ("0.3", "a.csproj", r#"<PackageReference Version="0.3.1-preview" Include="A2A" />"#),
        ("1.0", "pom.xml", "<groupId>org.a2aproject.sdk</groupId><artifactId>x</artifactId>"),
        ("1.0", "build.gradle", "implementation 'io.github.a2asdk:a2a-java-sdk-client:1.0.0.Alpha3'"),
        ("0.3", "build.gradle.kts", "val sdk = \"0.3.3.Final\"\nimplementation(\"io.github.a2asdk:client:$sdk\")"),
        ("0.3", "build.gradle", "api group: 'io.github.a2asdk', name: 'client', version: '0.3.0.Final'"),
        ("0.3", "libs.versions.toml", "a2a = \"0.3.3.Final\"\nc = { module = \"io.github.a2asdk:client\", version.ref = \"a2a\" }"),
        ("0.3", "gradle.lockfile", "io.github.a2asdk:a2a-java-sdk-spec:0.3.3.Final=compileClasspath"),
        ("0.2", "a.csproj", r#"<PackageReference Include="A2A" Version="0.1.0-preview.2" />"#),
        ("1.0", "Directory.Packages.props", r#"<PackageVersion Include="A2A.AspNetCore" Version="1.0.0-preview2" />"#),
        ("0.3", "a.csproj", "<PackageReference Include=\"A2A\">\n  <Version>[0.3.3-preview,1.0)</Version>"),
        ("0.3", "packages.lock.json", r#""A2A": { "type": "Direct", "resolved": "0.3.3-preview" }"#),
        ("0.3", "a.md", "dotnet add package A2A --version 0.3.1-preview"),
    ]);
}
